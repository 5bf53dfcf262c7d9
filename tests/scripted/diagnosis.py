"""Replies to the prompts of `diagnose`: a mode for each word that is marked like #this in the reports."""

import json
import re
from collections import Counter


def modes(asked):
    if "Each line of `reports`" in asked.text:
        common = Counter(re.findall(r"#(\w+)", asked.text)).most_common(3)
        named = [
            {"name": w.title(), "description": f"Gets {w} wrong.", "question": f'Is "{w}" right?'} for w, _ in common
        ]
        return json.dumps({"modes": named})
    if "Each numbered line of `reports`" in asked.text:
        known = re.findall(r'^(\w+): "', asked.text, re.MULTILINE)
        reports = re.findall(r'^(\d+)\. "(.*)', asked.text, re.MULTILINE)
        return json.dumps({"assigned": {n: next((w for w in known if f"#{w}" in text), "none") for n, text in reports}})
    return None
