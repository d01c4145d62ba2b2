# For sites that prefer conda. From the checkout:
#   conda env create --file envs/environment.yaml && conda run -n molmill pip install --no-deps .
name: molmill
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - --requirement requirements.txt
