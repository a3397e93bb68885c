"""Has a group started or ended?"""
