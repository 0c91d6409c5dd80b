"""Which scope is this, and what bound this name?"""
