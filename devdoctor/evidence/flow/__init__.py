"""Where did a value come from, and who else uses it?"""
