"""Plans by signature, and plans that serve a whole family of sizes."""
