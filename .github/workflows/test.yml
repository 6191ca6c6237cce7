name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      matrix:
        deep: [1, 0]
    env:
      DEEP: ${{ matrix.deep }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/cache/restore@v6
        id: data
        with:
          path: ${{ runner.temp }}/data
          key: data-${{ hashFiles('data/checksums.sha256') }}
      - run: make install
      - name: Download the real data, to serve as the mirror
        env:
          OVLIB_CACHE: ${{ runner.temp }}/data
        run: |
          .venv/bin/python -c "from ovlib.cohorts.download import checksums, fetch; fetch(list(checksums()), 'data')"
          echo "OVLIB_MIRROR=$OVLIB_CACHE/ovlib-store/downloads" >> "$GITHUB_ENV"
      - name: Save the data before the tests, which may fail
        if: steps.data.outputs.cache-hit != 'true'
        uses: actions/cache/save@v6
        with:
          path: ${{ runner.temp }}/data
          key: ${{ steps.data.outputs.cache-primary-key }}
      - run: bash .ci/run
