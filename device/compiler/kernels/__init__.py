"""The kernel generators. Each is a `Task`, written once against the vector layer, for any shape."""
