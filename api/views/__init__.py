"""What the pages draw, worked out from runs. Nothing here knows of Streamlit or a browser."""
