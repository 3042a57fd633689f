drawResults(JSON.parse(byId("data").textContent));
