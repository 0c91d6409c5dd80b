"""How are the kernel and the cells changed, and changed back?"""
