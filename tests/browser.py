"""People at the console, each in a headless Chromium profile with a virtual authenticator."""

import json
import subprocess


def start(world, *words):
    """Runs a command in the background. The world's end stops whatever is left."""
    return subprocess.Popen(
        [world.program, *map(str, words)],
        cwd=world.app,
        env=world.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


class Person:
    def __init__(self, chromium, world, name="owner", synced=False, **context):
        self.world, self.name = world, name
        self.context = chromium.new_context(**context)
        self.page = self.context.new_page()
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("console", self._note_violation)
        self.devtools = self.context.new_cdp_session(self.page)
        self.devtools.send("WebAuthn.enable")
        options = {
            "protocol": "ctap2",
            "transport": "internal",
            "hasResidentKey": True,
            "hasUserVerification": True,
            "isUserVerified": True,
            "defaultBackupEligibility": synced,
            "defaultBackupState": synced,
        }
        self.authenticator = self.devtools.send(
            "WebAuthn.addVirtualAuthenticator", {"options": options}
        )

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def follow(self, link):
        self.site = link.split("/link/")[0]
        self.page.goto(link)

    def sign_in(self):
        self.follow(self.world.json("console", "--no-open", "--as", self.name)["url"])
        return self

    def enrol(self, label="laptop"):
        words = ["passkey", "add", "--no-open", "--json", "--as", self.name, "--label", label]
        with start(self.world, *words) as adding:
            try:
                self.link = json.loads(adding.stdout.readline())["url"]
                self.follow(self.link)
                self.button("Create the passkey").click()
                self.page.wait_for_url(self.site + "/")
                self.passkey = json.loads(adding.stdout.readline())
                assert adding.wait(30) == 0
            finally:
                adding.kill()
        return self

    def go(self, path):
        return self.page.goto(self.site + path)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def card(self, hold):
        return self.page.locator(f"#hold-{hold}")

    def press(self, name, hold):
        """Gives the line in which the card says how that went."""
        self.button(name, self.card(hold)).click()
        return self.card(hold).locator(".said")
