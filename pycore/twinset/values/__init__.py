"""What a batch is made of while it is inside the core, and how users see it."""
