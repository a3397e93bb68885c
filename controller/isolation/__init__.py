"""Which part is at fault?"""
