"""What device, dtype and shape does this expression have?"""
