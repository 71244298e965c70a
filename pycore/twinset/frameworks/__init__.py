"""What torch and the training frameworks expect of a loader, and their habits."""
