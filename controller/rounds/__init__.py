"""What runs next?"""
