"""What pytest_plugin.py loads once a test counts something."""
