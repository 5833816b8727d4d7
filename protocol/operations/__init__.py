"""Every operation's attributes and rules, one module for each family."""
