# Put in your own repository. Its requirements.yml, roles/requirements.yml and collections/requirements.yml install
# by themselves. For a private one:
#   kubectl create secret generic git-login --from-literal=username=NAME --from-literal=password=TOKEN
#   kubectl label secret git-login troupe.run/use=job
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: from-git
spec:
  source:
    git:
      url: https://git.example.com/team/playbooks.git
      ref: main
      secretRef: {name: git-login}
  playbook: {path: site.yml}
