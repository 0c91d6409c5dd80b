"""Which cause is it? Each rule is one file in a family: its page (the docstring), its check and its fixes."""
