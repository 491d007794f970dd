"""Turns measurements into Markdown and a chart."""
