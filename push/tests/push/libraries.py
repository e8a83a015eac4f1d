"""Prints what the official libraries make of a request: libraries.py HEADERS BODY SECRET."""

import json
import sys

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook, WebhookVerificationError

headers, body, secret = json.loads(sys.argv[1]), sys.argv[2].encode(), sys.argv[3]

event = None
if "ce-specversion" in headers:
    read = from_http_event(HTTPMessage(headers=headers, body=body))
    event = {**read.get_attributes(), "data": read.get_data()}

try:
    Webhook(secret).verify(body, headers)
    is_signed = True
except WebhookVerificationError:
    is_signed = False

print(json.dumps({"event": event, "isSigned": is_signed}, default=str))
