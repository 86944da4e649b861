"""The Streamlit pages. Each has a folder, whose `page.py` has `show(reader)`."""
