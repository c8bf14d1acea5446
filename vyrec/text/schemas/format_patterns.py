"""Regular expressions for the usual values of some string formats."""

DAY = "(0[1-9]|[12][0-9])"
DATE = f"[0-9]{{4}}-((0[1-9]|1[0-2])-{DAY}|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
TIME = rf"{CLOCK}:[0-5][0-9](\.[0-9]+)?(Z|[+-]{CLOCK})"
HOST = r"[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*(\.[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*)+"
URL_PART = r"([a-zA-Z0-9._~!$&'()*+,;=:@\/?-]|%[0-9a-fA-F]{2})*"
FORMATS = {
    "date": DATE,
    "time": TIME,
    "date-time": f"{DATE}T{TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "email": rf"[a-zA-Z0-9_+-]+(\.[a-zA-Z0-9_+-]+)*@{HOST}",
    "uri": rf"https?:\/\/{HOST}(:[0-9]+)?([\/?]{URL_PART})?(#{URL_PART})?",
}
