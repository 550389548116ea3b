"""The studio: a Gradio UI that is a client of a Xinference server."""
