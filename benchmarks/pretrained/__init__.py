"""The suite of pretrained models: how each is fetched, exported, quantized and fed."""
