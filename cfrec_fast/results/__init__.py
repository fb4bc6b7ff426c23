"""What explainers return: columns, sentences and files. Nothing here knows a model or imports torch."""
