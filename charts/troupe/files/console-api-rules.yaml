# With AWX's launch API, the console checks ServiceAccounts' tokens. The public keys that sign them let it refuse a flood
# of forged tokens without asking the API server.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {nonResourceURLs: [/openid/v1/jwks], verbs: [get]}
