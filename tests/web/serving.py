"""A running `nbflow serve`, and the notebooks that several tests share."""

import re

import requests

from nbflow.project.folder import Project

DAYS = """
import nbflow, pathlib

def fetch(day):
    with open("fetched", "a") as log:
        print(day, file=log)
    if day in broken and not pathlib.Path("mended").exists():
        raise ValueError(f"no answer for {day}")
    if day in closed:
        nbflow.skip("closed")
    return nbflow.save([] if day in empty else [{"n": 1}, {"n": 2}], "data", partition={"date": day})

nbflow.loop(fetch, days.split(","), notify="each")
"""


def write_days(work):
    work.notebook("days.ipynb", DAYS, params='days = ""\nbroken = ""\nempty = ""\nclosed = ""')


class Site:
    def __init__(self, work, *options):
        self.process = work.start("serve", "--port", 0, *options)
        self.url = self.process.stdout.readline().strip()
        address, _, printed = self.url.partition("?token=")
        variables = {**Project(work.folder).variables(), **work.env}
        self.base, self.token = address.removesuffix("/"), printed or variables.get("NBFLOW_TOKEN")
        assert self.token, self.process.stderr.read()

    def request(self, method, path, status, **options):
        with requests.Session() as session:
            session.trust_env = False
            options.setdefault("headers", {"Authorization": f"token {self.token}"})
            reply = session.request(method, self.base + path, timeout=60, **options)
        assert reply.status_code == status, reply.text
        return reply

    def get(self, path, status=200, **options):
        return self.request("GET", path, status, **options)

    def post(self, path, data=None, status=200, **options):
        return self.request("POST", path, status, data=data, **options)

    def calendar(self, series):
        """What each date's cell says."""
        return dict(re.findall(r'title="([\d-]{10}): ([^"]+)"', self.get("/calendar", params={"of": series}).text))

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)
