"""Two models side by side: how their structure differs, and whether their outputs do."""
