"""Reading a report back."""

import re
from html import unescape
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text, self.rows, self._table = set(), [], "", {}, None
        source = path.read_text(encoding="utf-8")
        self.headings = re.findall(r"<h2><span>\d+</span> (.*?)</h2>", source)
        opening = re.search(r'<section id="findings">(.*?)</section>', source, re.DOTALL)[1]
        self.findings = unescape(re.search(r"<p>(.*?)</p>", opening)[1]).replace("−", "-")
        self.failed = [unescape(re.sub("<.*?>", "", item)) for item in re.findall(r"<li>(.*?)</li>", opening)]
        self.figures = re.findall(r'<figure id="figure-(.*?)">', source)
        self.feed(re.sub(r"<style>.*?</style>", "", source, flags=re.DOTALL))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.links += [attributes[key] for key in ("src", "href") if key in attributes]
        if tag == "div" and "id" in attributes:
            self._table = self.rows.setdefault(attributes["id"], [])
        elif tag == "tr":
            self._table.append([])
        elif tag in ("td", "th"):
            self._start = len(self.text)

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._table[-1].append(self.text[self._start :].replace("−", "-"))

    def handle_data(self, data):
        self.text += data


def cell(row, decimals=3):
    return "{:.{d}f} ({:.{d}f}, {:.{d}f})".format(*row[["estimate", "lower", "upper"]], d=decimals)
