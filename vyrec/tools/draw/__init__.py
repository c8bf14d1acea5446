"""`--emit dot`"""
