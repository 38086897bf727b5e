# Builds the site from results/published and deploys it. It times nothing, so it needs no GPU.
# In the repository's settings, set Pages → Source to "GitHub Actions" once.
name: Pages

on:
  push:
    branches: [main]
    paths:
      - results/published/**
      - src/kernel_ladder/report/**
      - .github/workflows/pages.yml
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install .
      - run: kernel-ladder publish
      - uses: actions/upload-pages-artifact@v5
        with:
          path: results/site

  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
