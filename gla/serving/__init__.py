"""An HTTP server that answers OpenAI's and Ollama's clients with captions."""
