"""What failed or will fail, and which operand is wrong?"""
