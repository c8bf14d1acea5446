"""`vyrec tune`"""
