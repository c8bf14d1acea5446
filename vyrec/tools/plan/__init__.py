"""`vyrec plan`"""
