import base64
import gzip
import json
import re


def page_data(path):
    packed = re.search(r'id="description"[^>]*>([^<]*)', path.read_text(encoding="utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))
