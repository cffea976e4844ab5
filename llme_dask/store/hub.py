"""The Hugging Face hub's client, which both sources and encoders come through."""


def disable_hub_telemetry() -> None:
    """Keep the client from telling the hub what else is installed and running here."""
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
