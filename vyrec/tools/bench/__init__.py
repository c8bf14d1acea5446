"""`vyrec bench`"""
