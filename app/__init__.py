"""The dashboard: Streamlit pages, the chart grid, and the routes that feed it."""
