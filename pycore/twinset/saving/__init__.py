"""`save` and `cache`, which compute a dataset's rows and put them in the store."""
