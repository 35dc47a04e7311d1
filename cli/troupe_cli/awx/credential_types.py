"""AWX's built-in credential types, written as custom types are, so that one piece of code can convert both.

An export does not include the built-in types. A type's "injectors" are the Jinja templates by which AWX turns a
credential's fields into environment variables, files and extra vars.
"""

import re
from typing import NamedTuple

LOGIN_FIELDS = "username password"


def _injectors(prefix: str, **fields: str) -> dict[str, str]:
    """Build injectors: `_injectors("A_", USER="username")` gives `{"A_USER": "{{ username }}"}`."""
    return {prefix + name: f"{{{{ {field} }}}}" for name, field in fields.items()}


class BuiltInType(NamedTuple):
    """The injectors of one type, and in `required` the fields that a credential must have, separated by spaces.

    Each injector maps a name to a Jinja template. The file `template.X` is written for each run, and other injectors
    get its path as `tower.filename.X`. A type with one file may use `template` and `tower.filename`.
    """

    required: str
    env: dict[str, str]
    file: dict[str, str] | None = None
    extra_vars: dict[str, str] | None = None


_CONTROLLER = {"HOST": "host", "USERNAME": "username", "PASSWORD": "password", "OAUTH_TOKEN": "oauth_token"}
_CONTROLLER |= {"VERIFY_SSL": "verify_ssl"}
# The password is a placeholder at this point, and `tojson` would be applied to that and not to the real value. So it is
# quoted by hand, and a `'` in it must be doubled in the Secret.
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

# These copy what AWX sets, even where that is lax, as `VMWARE_VALIDATE_CERTS` is, so that playbooks behave the same.
# An injector that renders as empty text sets nothing.
BUILT_IN_TYPES = {
    "Amazon Web Services": BuiltInType(
        LOGIN_FIELDS,
        env=_injectors("AWS_", ACCESS_KEY_ID="username", SECRET_ACCESS_KEY="password")
        | _injectors("AWS_", SECURITY_TOKEN="security_token", SESSION_TOKEN="security_token"),
    ),
    "Microsoft Azure Resource Manager": BuiltInType(
        "subscription",
        env=_injectors("AZURE_", SUBSCRIPTION_ID="subscription", CLIENT_ID="client", TENANT="tenant", SECRET="secret")
        | _injectors("AZURE_", AD_USER="username", PASSWORD="password", CLOUD_ENVIRONMENT="cloud_environment"),
    ),
    "Google Compute Engine": BuiltInType(
        "username ssh_key_data",
        file={"template.service_account_json": "{{ ssh_key_data }}"},
        env=_injectors("", GCE_EMAIL="username", GCE_PROJECT="project", GCP_PROJECT="project")
        | dict.fromkeys(_GOOGLE_FILES, "{{ tower.filename.service_account_json }}")
        | {"GCP_AUTH_KIND": "serviceaccount", "GCP_ENV_TYPE": "tower"},
    ),
    "VMware vCenter": BuiltInType(
        f"host {LOGIN_FIELDS}",
        env=_injectors("VMWARE_", HOST="host", USER="username", PASSWORD="password")
        | {"VMWARE_VALIDATE_CERTS": "False"},
    ),
    "OpenStack": BuiltInType(
        f"host project {LOGIN_FIELDS}",
        file={"template": _OPENSTACK},
        env={"OS_CLIENT_CONFIG_FILE": "{{ tower.filename }}"},
    ),
    "Red Hat Satellite 6": BuiltInType(
        f"host {LOGIN_FIELDS}", env=_injectors("FOREMAN_", SERVER="host", USER="username", PASSWORD="password")
    ),
    "Red Hat Virtualization": BuiltInType(
        f"host {LOGIN_FIELDS}",
        file={
            "template": "[ovirt]\novirt_url={{ host }}\novirt_username={{ username }}\n"
            "ovirt_password={{ password }}\n{% if ca_file %}ovirt_ca_file={{ ca_file }}{% endif %}"
        },
        env=_injectors("OVIRT_", URL="host", USERNAME="username", PASSWORD="password", INI_PATH="tower.filename"),
    ),
    "Insights": BuiltInType(
        LOGIN_FIELDS,
        env=_injectors("INSIGHTS_", USER="username", PASSWORD="password"),
        extra_vars=_injectors("scm_", username="username", password="password"),
    ),
    "OpenShift or Kubernetes API Bearer Token": BuiltInType(
        "host bearer_token",
        file={"template.ca": "{{ ssl_ca_cert }}"},
        env=_injectors("K8S_AUTH_", HOST="host", API_KEY="bearer_token")
        | {
            "K8S_AUTH_VERIFY_SSL": "{{ verify_ssl is true and ssl_ca_cert != '' }}",
            "K8S_AUTH_SSL_CA_CERT": "{{ tower.filename.ca if verify_ssl and ssl_ca_cert }}",
        },
    ),
    "Network": BuiltInType(
        "username",
        file={"template.key": "{{ ssh_key_data }}"},
        env=_injectors("ANSIBLE_NET_", USERNAME="username", PASSWORD="password", AUTH_PASS="authorize_password")
        | {
            "ANSIBLE_NET_AUTHORIZE": "{{ 1 if authorize else 0 }}",
            "ANSIBLE_NET_SSH_KEYFILE": "{{ tower.filename.key if ssh_key_data }}",
        },
    ),
    "Terraform backend configuration": BuiltInType(
        "configuration",
        file={"template.backend": "{{ configuration }}", "template.google": "{{ gce_credentials }}"},
        env={
            "TF_BACKEND_CONFIG_FILE": "{{ tower.filename.backend }}",
            "GOOGLE_BACKEND_CREDENTIALS": "{{ tower.filename.google if gce_credentials }}",
        },
    ),
}
for _name in ("Red Hat Ansible Automation Platform", "Ansible Tower"):
    BUILT_IN_TYPES[_name] = BuiltInType(
        "host", env=_injectors("TOWER_", **_CONTROLLER) | _injectors("CONTROLLER_", **_CONTROLLER)
    )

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
