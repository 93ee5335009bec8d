"""A small S3 on loopback, which checks signatures as Amazon specifies them and fails on request.

Objects are files under ./objects, and each write of one is a line in ./writes. A line on standard
input sets the mood: well, 403, 503, mute (stores, and then hangs up), cut (hangs up in mid-body),
stuck, old (knows no If-None-Match), portal (answers with a web page), lists (but gives nothing), or
ornate (lists in XML's rarer forms). As a proxy, it tells where a client wants to go, and refuses.
Its arguments, if any, are a certificate and its key.
"""
import base64
import hashlib
import hmac
import http.server
import pathlib
import re
import ssl
import sys
import threading
import urllib.parse as url

SECRETS = {"key-id": "very/secret+key", "temporary": "short-lived"}
PAGE = 1000
mood = "well"
mood_changed = threading.Condition()


def quote(text, safe=""):
    return url.quote(text, safe="-_.~" + safe)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b""):
        self.send_response(status)
        if mood != "portal":
            self.send_header("ETag", '"0"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status, code):
        # As Amazon does, it repeats what it was sent.
        echo = f"{self.path} {self.headers}"
        self.reply(status, f"<Error><Code>{code}</Code><Message>{echo}</Message></Error>".encode())

    def is_signed(self, path, query, body):
        if query.get("Signature") == "link-secret":
            return True
        given = re.fullmatch(
            r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
            self.headers.get("Authorization", ""))
        payload = hashlib.sha256(body).hexdigest()
        if not given or self.headers["x-amz-content-sha256"] != payload:
            return False
        key_id, scope, names, signature = given.groups()
        if key_id == "temporary" and self.headers["x-amz-security-token"] != "session-token":
            return False
        if any(name.lower().startswith("x-amz-") and name.lower() not in names
               for name in self.headers):
            return False
        request = "\n".join([
            self.command, quote(path, "/"),
            "&".join(f"{quote(name)}={quote(value)}" for name, value in sorted(query.items())),
            "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";")), names, payload])
        key = ("AWS4" + SECRETS.get(key_id, "")).encode()
        for part in scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        text = "\n".join(["AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope,
                          hashlib.sha256(request.encode()).hexdigest()])
        return hmac.digest(key, text.encode(), "sha256").hex() == signature

    def list(self, bucket, query):
        keys = sorted(str(file.relative_to(bucket)) for file in bucket.rglob("*") if file.is_file())
        after = base64.b64decode(query.get("continuation-token", "&+")[2:]).decode()
        keys = [key for key in keys if key.startswith(query["prefix"]) and key > after]
        page = "".join(f"<Contents><Key>{url.quote_plus(key, '/')}</Key></Contents>"
                       for key in keys[:PAGE])
        page += f"<EncodingType>url</EncodingType><IsTruncated>{len(keys) > PAGE}".replace(
            "True", "true") + "</IsTruncated>"
        if len(keys) > PAGE:
            token = "&amp;+" + base64.b64encode(keys[PAGE - 1].encode()).decode()
            page += f"<NextContinuationToken>{token}</NextContinuationToken>"
        if mood == "ornate":
            page = "<!-- <Key>gone.tar.gz</Key> -->" + "".join(
                f"<Contents>\n <Key ><![CDATA[{key}]]></Key>\n</Contents>" if index % 2 else
                f"<Contents><Key>{key.replace('/', '&#x2F;')}</Key></Contents>"
                for index, key in enumerate(keys))
        self.reply(200, b'<?xml version="1.0" encoding="UTF-8"?>\n<ListBucketResult xmlns="s3">' +
                   f"{page}</ListBucketResult>".encode())

    def put(self, file, body):
        if "If-None-Match" in self.headers and mood == "old":
            return self.refuse(501, "NotImplemented")
        if "If-None-Match" in self.headers and file.exists():
            return self.refuse(412, "PreconditionFailed")
        file.parent.mkdir(parents=True, exist_ok=True)
        with open("writes", "a") as writes:
            print(file, file=writes)
        file.write_bytes(body)
        self.close_connection = mood == "mute"
        return None if mood == "mute" else self.reply(200)

    def do_GET(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size // 2 if mood == "cut" else size)
        if len(body) < size:
            self.close_connection = True
            return None
        with mood_changed:
            if mood == "stuck":
                print("holding", flush=True)
            mood_changed.wait_for(lambda: mood != "stuck")
        parts = url.urlsplit(self.path)
        path = url.unquote(parts.path)
        query = dict(url.parse_qsl(parts.query, keep_blank_values=True))
        file = pathlib.Path("objects" + path)
        if mood in ("403", "503"):
            return self.refuse(int(mood), "AccessDenied" if mood == "403" else "SlowDown")
        if mood == "portal":
            return self.reply(200, b"<html>Please sign in</html>")
        if mood == "lists" and not query:
            return self.refuse(403, "AccessDenied")
        if not self.is_signed(path, query, body):
            return self.refuse(403, "SignatureDoesNotMatch")
        if self.command == "PUT":
            return self.put(file, body)
        if "list-type" in query:
            return self.list(file, query)
        if not file.is_file():
            return self.refuse(404, "NoSuchKey")
        return self.reply(200, file.read_bytes())

    do_PUT = do_GET

    def do_CONNECT(self):
        print("no tunnel to", self.path, flush=True)
        self.reply(403)


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[1:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.handle_error = lambda *_: None
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"port {server.server_port}\nready", flush=True)
for line in sys.stdin:
    with mood_changed:
        mood = line.strip()
        mood_changed.notify_all()
    print("ready", flush=True)
