"""Prepares a new Xinference server with no browser: its first account, a model that starts with it, and an API key.

python examples/first_run.py --setup-token TOKEN --model Piper
"""

import argparse
import getpass
import os
import sys

import httpx

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--endpoint", default="http://127.0.0.1:9997")
parser.add_argument("--setup-token", help="from the server's log; leave it out if the account exists")
parser.add_argument("--username", default="admin")
parser.add_argument("--model", default="Piper")
parser.add_argument("--model-path", help="a folder on the server, in place of a download")
parser.add_argument("--key-name", default="speech")
arguments = parser.parse_args()
account = {"username": arguments.username, "password": os.environ.get("ADMIN_PASSWORD") or getpass.getpass()}

with httpx.Client(base_url=arguments.endpoint, timeout=60) as http:

    def post(path: str, body: dict) -> dict:
        reply = http.post(path, json=body)
        if reply.is_error:
            sys.exit(f"{path} answered {reply.status_code}: {reply.text}")
        return reply.json()

    if arguments.setup_token:
        post("/v1/admin/setup", account | {"setup_token": arguments.setup_token})
    http.headers["Authorization"] = f"Bearer {post('/token', account)['access_token']}"

    launch = {"model_uid": arguments.model, "model_name": arguments.model, "model_path": arguments.model_path}
    post("/v1/autostart/models", {"launch": launch | {"model_type": "audio", "model_engine": "tts-plugin"}})

    # This key may use every audio model, and nothing else.
    permissions = [{"permission_type": "model_type", "permission_value": "audio"}]
    print(post("/v1/admin/keys", {"name": arguments.key_name, "model_permissions": permissions})["key"])
