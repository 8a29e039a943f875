"""The report as HTML. Python decides what to draw, and charts.js draws it with Plotly."""
