"""TFLite files once they are converted: making them lean, quantising them, and finding out how they run."""
