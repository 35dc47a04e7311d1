apiVersion: v1
kind: Secret
metadata:
  name: example-api
  labels: {troupe.run/use: job}
stringData:
  api_token: not-a-real-token
---
apiVersion: v1
kind: Secret
metadata:
  name: example-vault
  labels: {troupe.run/use: job}
stringData:
  password: example-vault-password
---
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: with-secrets
spec:
  varsFrom: [{secretRef: {name: example-api}}]
  envFrom: [{secretRef: {name: example-api}}]
  filesFrom: [{secretRef: {name: example-api}}]
  env:
    - {name: TOKEN_FILE, value: $(TROUPE_FILES)/example-api/api_token}
  credentials:
    vaultSecretRefs: [{name: example-vault}]
  playbook:
    inline: |
      - hosts: localhost
        gather_facts: false
        vars:
          vaulted: !vault |
            $ANSIBLE_VAULT;1.1;AES256
            31663661396236623731343462313633393438383338373366633733613436643632343464633738
            3561656331363433356338343936616237323933383264320a336162333039666637343362656434
            66613031333936366237363661326635613363613964643830343733336662396335323136323761
            6138323663323831620a386435623134313334663034653062636262363038313933663138356638
            36613665373261393665636138306337316238343366346464393164626235366565
        tasks:
          - name: Compare the variable, the environment and the file
            ansible.builtin.assert:
              that:
                - api_token == lookup('env', 'api_token') == lookup('file', lookup('env', 'TOKEN_FILE'))
                - vaulted == 'kept in the vault'
              success_msg: The output shows the token as {{ api_token }}
