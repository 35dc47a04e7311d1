"""Troupe's one way to the Kubernetes API server. The operator, the `troupe` command and the console all use it.

`kubeconfig` chooses the cluster and user, `credentials` gets a token or certificate, `transport` sets up TLS and
proxies, and `login` combines them into an aiohttp session. `client` makes calls on that session, and kopf watches on it
for the operator. `watch` serves the watchers that cannot use kopf.

The official `kubernetes` package is used only for legacy `auth-provider` entries. The manual promises that a
kubeconfig means the same to Troupe as to kubectl, since a playbook must not run on the wrong cluster or as the wrong
user. With version 37.0.3 in place of this code, with either of its two loaders, six of the nine cases in
tests/integration/test_kubeconfig.py that contact a server failed:

- Of several files, it takes the last `current-context`. kubectl takes the first.
- It ignores impersonation (`as:`), and so acts with the full rights of the kubeconfig's user.
- When an exec plugin fails, it logs that and goes on without credentials. It does not renew them after a 401.
- It hides a plugin's prompt: always in `kubernetes.aio`, and in the other loader whenever stdout is a pipe.
- It speaks HTTP to a SOCKS5 proxy.

That file tests the first three against the installed version, and so will fail once the package has been fixed.

The rest of the package works, but saves no code: its in-cluster login would replace three lines, and its `ApiClient`
one aiohttp call. Importing it would add 0.11 to 0.15 s of CPU time and 10 MiB to each command, which now spends 0.46 s
on starting up.
"""
