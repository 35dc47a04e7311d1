"""What each screen of the page asks for, and what its buttons do."""
