"""Everything that differs between versions of ansible-core, behind functions that work alike on all of them.

`installed` says which versions are supported and which one is installed. No module outside this folder may test the
version, or probe Ansible to find it out. Importing a module here does not make Ansible read its configuration.
"""
