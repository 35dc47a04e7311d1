"""The resources that users write. The CRDs and their reference are generated from these models."""
