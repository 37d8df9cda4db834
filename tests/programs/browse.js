// Opens a report in headless Chromium and prints what it found: node browse.js REPORT [SCREENSHOT_STEM]
const fs = require('node:fs');
const { chromium } = require('playwright-core');

(async () => {
  const [report, stem] = process.argv.slice(2);
  const found = fs.existsSync('/usr/bin/chromium') ? { executablePath: '/usr/bin/chromium' } : { channel: 'chrome' };
  const browser = await chromium.launch(found);
  const page = await browser.newPage({ viewport: { width: 1000, height: 900 } });
  const errors = [];
  const requests = [];
  page.on('console', (message) => errors.push(message.text()));
  page.on('pageerror', (error) => errors.push(String(error)));
  page.on('request', (request) => request.isNavigationRequest() || requests.push(request.url()));
  await page.goto(`file://${report}`);
  const drawn = await page.$$eval('svg.chart', (charts) =>
    charts.map((chart) => [...chart.querySelectorAll('.series')].some((line) => line.getBoundingClientRect().width > 20)),
  );
  const scripts = await page.evaluate(() => document.scripts.length);
  for (const colorScheme of stem ? ['light', 'dark'] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${stem}-${colorScheme}.png`, fullPage: true });
  }
  await browser.close();
  console.log(JSON.stringify({ errors, requests, scripts, charts: drawn.length, drawn: drawn.filter(Boolean).length }));
})();
