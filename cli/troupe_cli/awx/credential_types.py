"""AWX's built-in credential types, written as custom types are, so that one piece of code can convert both.

An export does not include the built-in types. A type's "injectors" are the Jinja templates by which AWX turns a
credential's fields into environment variables, files and extra vars.
"""

import re
from typing import Any

LOGIN_FIELDS = "username password"


def _env(prefix: str, **fields: str) -> dict[str, str]:
    """Build injectors: `_env("A_", USER="username")` gives `{"A_USER": "{{ username }}"}`."""
    return {prefix + name: f"{{{{ {field} }}}}" for name, field in fields.items()}


def _type(required: str, **injectors: dict[str, str]) -> tuple[list[str], dict[str, Any]]:
    """Describe a type by its required fields, separated by spaces, and its injectors."""
    return required.split(), injectors


_CONTROLLER = {"HOST": "host", "USERNAME": "username", "PASSWORD": "password", "OAUTH_TOKEN": "oauth_token"}
_OPENSTACK = """\
clouds:
  devstack:
    verify: {{ (verify_ssl is not false) | lower }}
{% if region %}
    region_name: {{ region | tojson }}
{% endif %}
    auth:
      auth_url: {{ host | tojson }}
      username: {{ username | tojson }}
      password: '{{ password }}'
      project_name: {{ project | tojson }}
{% if domain %}
      domain_name: {{ domain | tojson }}
{% endif %}
{% if project_domain_name %}
      project_domain_name: {{ project_domain_name | tojson }}
{% endif %}
"""
_GOOGLE_FILES = ("GCE_CREDENTIALS_FILE_PATH", "GCP_SERVICE_ACCOUNT_FILE", "GOOGLE_APPLICATION_CREDENTIALS")

# An injector that renders as empty text sets nothing.
BUILT_IN_TYPES = {
    "Amazon Web Services": _type(
        LOGIN_FIELDS,
        env=_env("AWS_", ACCESS_KEY_ID="username", SECRET_ACCESS_KEY="password")
        | _env("AWS_", SECURITY_TOKEN="security_token", SESSION_TOKEN="security_token"),
    ),
    "Microsoft Azure Resource Manager": _type(
        "subscription",
        env=_env("AZURE_", SUBSCRIPTION_ID="subscription", CLIENT_ID="client", TENANT="tenant", SECRET="secret")
        | _env("AZURE_", AD_USER="username", PASSWORD="password", CLOUD_ENVIRONMENT="cloud_environment"),
    ),
    "Google Compute Engine": _type(
        "username ssh_key_data",
        file={"template.service_account_json": "{{ ssh_key_data }}"},
        env=_env("", GCE_EMAIL="username", GCE_PROJECT="project", GCP_PROJECT="project")
        | dict.fromkeys(_GOOGLE_FILES, "{{ tower.filename.service_account_json }}")
        | {"GCP_AUTH_KIND": "serviceaccount", "GCP_ENV_TYPE": "tower"},
    ),
    "VMware vCenter": _type(
        f"host {LOGIN_FIELDS}",
        env=_env("VMWARE_", HOST="host", USER="username", PASSWORD="password") | {"VMWARE_VALIDATE_CERTS": "False"},
    ),
    "OpenStack": _type(
        f"host project {LOGIN_FIELDS}",
        file={"template": _OPENSTACK},
        env={"OS_CLIENT_CONFIG_FILE": "{{ tower.filename }}"},
    ),
    "Red Hat Satellite 6": _type(
        f"host {LOGIN_FIELDS}", env=_env("FOREMAN_", SERVER="host", USER="username", PASSWORD="password")
    ),
    "Red Hat Virtualization": _type(
        f"host {LOGIN_FIELDS}",
        file={
            "template": "[ovirt]\novirt_url={{ host }}\novirt_username={{ username }}\n"
            "ovirt_password={{ password }}\n{% if ca_file %}ovirt_ca_file={{ ca_file }}{% endif %}"
        },
        env=_env("OVIRT_", URL="host", USERNAME="username", PASSWORD="password", INI_PATH="tower.filename"),
    ),
    "Insights": _type(
        LOGIN_FIELDS,
        env=_env("INSIGHTS_", USER="username", PASSWORD="password"),
        extra_vars=_env("scm_", username="username", password="password"),
    ),
    "OpenShift or Kubernetes API Bearer Token": _type(
        "host bearer_token",
        file={"template.ca": "{{ ssl_ca_cert }}"},
        env=_env("K8S_AUTH_", HOST="host", API_KEY="bearer_token")
        | {
            "K8S_AUTH_VERIFY_SSL": "{{ verify_ssl is true and ssl_ca_cert != '' }}",
            "K8S_AUTH_SSL_CA_CERT": "{{ tower.filename.ca if verify_ssl and ssl_ca_cert }}",
        },
    ),
    "Network": _type(
        "username",
        file={"template.key": "{{ ssh_key_data }}"},
        env=_env("ANSIBLE_NET_", USERNAME="username", PASSWORD="password", AUTH_PASS="authorize_password")
        | {
            "ANSIBLE_NET_AUTHORIZE": "{{ 1 if authorize else 0 }}",
            "ANSIBLE_NET_SSH_KEYFILE": "{{ tower.filename.key if ssh_key_data }}",
        },
    ),
    "Terraform backend configuration": _type(
        "configuration",
        file={"template.backend": "{{ configuration }}", "template.google": "{{ gce_credentials }}"},
        env={
            "TF_BACKEND_CONFIG_FILE": "{{ tower.filename.backend }}",
            "GOOGLE_BACKEND_CREDENTIALS": "{{ tower.filename.google if gce_credentials }}",
        },
    ),
}
for _name in ("Red Hat Ansible Automation Platform", "Ansible Tower"):
    _fields = _CONTROLLER | {"VERIFY_SSL": "verify_ssl"}
    BUILT_IN_TYPES[_name] = _type("host", env=_env("TOWER_", **_fields) | _env("CONTROLLER_", **_fields))

# AWX uses these types itself and does not give them to playbooks. The text tells the user what applies in Troupe.
NOT_FOR_JOBS = {
    "Ansible Galaxy/Automation Hub API Token": (
        "requirements come from the servers that the project's `ansible.cfg` or a Job's `ANSIBLE_GALAXY_*` names,"
        " and otherwise from the public Galaxy"
    ),
    "Container Registry": "a pool's image is pulled with the chart's `imagePullSecrets`",
    "GitHub Personal Access Token": "Troupe posts no status on commits",
    "GitLab Personal Access Token": "Troupe posts no status on commits",
    "Bitbucket Data Center HTTP Access Token": "Troupe posts no status on commits",
    "GPG Public Key": "Troupe checks no signature of a project",
}
# A type whose name contains one of these fetches other credentials' fields from an external secret store.
SECRET_STORE = re.compile("CyberArk|HashiCorp Vault|Azure Key Vault|Thycotic|Centrify|Secrets Manager|GitHub App")
