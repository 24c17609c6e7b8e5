"""`orch report`: runs → plain data → one HTML file, whose scripts are in assets/."""
